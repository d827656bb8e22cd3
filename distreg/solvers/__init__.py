"""Arrays in, arrays out. Nothing here knows of sites or MPI."""
