"""Recipes: their schema, parsing, overrides, and migration from earlier formats."""
