"""`--torchperf-accept`: known findings and waivers."""
