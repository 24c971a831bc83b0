"""The real trainer and reader on a simulated clock, with faults at chosen calls to a real Redis."""
