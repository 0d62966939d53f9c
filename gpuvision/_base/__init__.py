"""What every part needs: errors, limits, devices, threads and random streams."""
