"""Proposes purchase orders for the warehouse."""
