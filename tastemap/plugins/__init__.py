"""Users' own methods: references, registration, code fingerprints and guarded execution."""
