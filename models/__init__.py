"""The model contract, shared layers, text front ends and one folder for each family."""
