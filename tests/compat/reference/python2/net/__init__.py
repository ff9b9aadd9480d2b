from layers import Dense
import costs
