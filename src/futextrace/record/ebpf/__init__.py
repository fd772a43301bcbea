"""The eBPF backend: loads the programs in probes/ and turns what they collect into events."""
