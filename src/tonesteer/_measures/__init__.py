"""Measures of a direction and of its effect. Importing one does not import the others."""
