"""The steps that change the decisions of a plan before they are ordered."""
