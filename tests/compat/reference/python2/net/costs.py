HALF = 7 / 2
