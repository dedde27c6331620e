"""What every public call has in common: its checks, its help, its wording and its end."""
