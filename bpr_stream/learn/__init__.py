"""Events in, factors out."""
