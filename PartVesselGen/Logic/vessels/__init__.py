"""Cases, trees and branches, and what can be computed from them alone."""
