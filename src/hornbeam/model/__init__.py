"""Trained trees and their file formats."""
