"""What runs inside SCIP, and what is measured of a solve."""
