"""What a user passes, read and checked: tables, labels, responses, weights and arguments."""
