"""The baselines: the same networks, trained and sampled with the libraries' ordinary calls, in fp32."""
