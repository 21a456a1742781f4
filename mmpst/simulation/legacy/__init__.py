"""The simulator of four-arc outlines, on which the zoo and the shipped weights were trained."""
