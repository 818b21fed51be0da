"""What scopefuse is measured against: its peers, and the floors below it."""
