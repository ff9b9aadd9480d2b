"""What turns the stored data of earlier releases into today's.

`paths` finds the classes that a pickle names by an old module. Each other module upgrades the stored state of one
package, and is imported only once an old file has been met.
"""
