"""Values and pure logic that every other layer shares. Nothing here does I/O."""
