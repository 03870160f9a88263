"""The continuous severity GAN (Takezaki, Tanaka, Uchida and Kadota, 2023)."""
