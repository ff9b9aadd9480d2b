total = 0
for n in [1, 2]:
        total += n
	total *= 2
    	text = """
	a"""
