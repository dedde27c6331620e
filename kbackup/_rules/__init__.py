"""Running rules over one manifest. It knows no cluster and no store."""
