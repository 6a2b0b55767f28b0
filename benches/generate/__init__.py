"""Synthetic inputs. Each generator takes a folder, a row count and a seeded source of randomness."""
