"""`mmpst serve`: frames in, records out, all day."""
