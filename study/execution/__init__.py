"""Computing the stages that the search asks for."""
