"""User-defined components: registration, loading, contracts, source hashes, error locations."""
