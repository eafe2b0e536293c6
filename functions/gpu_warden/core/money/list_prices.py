"""List prices for when the Pricing API does not answer: on-demand Linux in us-east-1, USD an hour."""

FALLBACK_DATE = "2026-07-20"
FALLBACK_REGION = "us-east-1"
FALLBACK = {
    "g4dn.xlarge": 0.526,
    "g4dn.12xlarge": 3.912,
    "g5.xlarge": 1.006,
    "g5.2xlarge": 1.212,
    "g5.4xlarge": 1.624,
    "g5.12xlarge": 5.672,
    "g5.48xlarge": 16.288,
    "g6.xlarge": 0.8048,
    "g6e.xlarge": 1.861,
    "g6f.large": 0.202,
    "g7.2xlarge": 2.52,
    "g7e.2xlarge": 3.36312,
    "inf2.xlarge": 0.7582,
    "p3.2xlarge": 3.06,
    "p4d.24xlarge": 21.957642,
    "p4de.24xlarge": 27.44705,
    "p5.4xlarge": 6.88,
    "p5.48xlarge": 55.04,
    "p5en.48xlarge": 63.296,
    "p6-b200.48xlarge": 113.9328,
    "p6-b300.48xlarge": 142.416,
}
