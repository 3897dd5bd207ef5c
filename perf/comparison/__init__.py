"""Measures dtf beside other programs that move bytes over the same devices."""
