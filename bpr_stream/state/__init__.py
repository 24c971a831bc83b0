"""What the trainer and the reader both hold."""
