"""Reading a CSV as a program or a spreadsheet saves it, for logs and score tables alike."""
