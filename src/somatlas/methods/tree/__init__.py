"""The Neural N-Tree: clusters as the leaves of a binary tree that its user can read and edit."""
