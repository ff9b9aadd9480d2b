HALF = 'a sibling in the package comes before this module'
