"""Finding trunks in dense clouds, and measuring their diameters."""
