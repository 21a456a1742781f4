"""`mmpst import`: from movies and equilibria to shot directories."""
