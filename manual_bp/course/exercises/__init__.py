"""Exercises cut from the real layers: syllabus -> workspace -> marking -> hints and grades."""
