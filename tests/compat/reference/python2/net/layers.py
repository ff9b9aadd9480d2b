from costs import *


class Dense:
    cost = HALF
