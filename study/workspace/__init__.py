"""Where results and records are kept: keys, the store, locks and files."""
