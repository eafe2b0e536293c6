"""Finding the accounts and stacks that a command is about, and running it in each."""
