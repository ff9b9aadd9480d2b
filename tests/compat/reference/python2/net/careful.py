from __future__ import absolute_import, division

import costs

HALF = 7 / 2
