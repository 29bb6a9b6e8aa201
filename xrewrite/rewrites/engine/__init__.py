"""What all passes are built from: rules, the editor that they work through, and trials."""
