"""What the calls return: a module for each result, with its fields, summary, view and rows."""
