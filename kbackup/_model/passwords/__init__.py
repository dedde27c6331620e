"""Finding passwords, tokens and private keys outside Secrets.

Hiding a harmless value costs a reader one flag, and showing a password cannot be taken back. So
whatever is in doubt is hidden.
"""
