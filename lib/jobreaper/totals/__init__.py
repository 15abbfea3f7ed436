"""`jobreaper report`: what jobs left and how they ended, summed over a period."""
