"""The manifests of a scheduled or continuous backup."""
