"""Cuts idle instances anew, for pods that wait and for a pool's minimum and spares."""
