"""Torque, and the prologue and epilogue of OpenPBS."""

NAME = "torque"
