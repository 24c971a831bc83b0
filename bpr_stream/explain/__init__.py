"""A model and a user in; what the model holds of them, and why it scores items as it does, out."""
