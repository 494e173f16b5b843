"""Benchmarks: `make bench DATA=directory`."""
