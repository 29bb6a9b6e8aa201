"""FLOPs, bytes and predicted time, for graphs and for profiler traces."""
