"""The graph of stages that a configuration needs, and what each kind of stage computes."""
