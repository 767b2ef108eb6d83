"""The benchmark's runner: it builds contestants, writes data, runs trials and reports."""
